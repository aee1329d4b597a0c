tandem_test(ep USES tandem_ep)
