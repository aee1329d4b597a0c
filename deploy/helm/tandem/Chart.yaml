apiVersion: v2
name: tandem
description: An LLM inference server with separate prefill and decode pools
type: application
version: 0.1.0
appVersion: 0.1.0
# The preStop hook's sleep action needs this version.
kubeVersion: ">=1.30.0-0"
