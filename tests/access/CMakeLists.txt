tandem_test(access USES tandem_access)
