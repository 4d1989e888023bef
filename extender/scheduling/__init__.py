"""The extender's verbs and the kubelet's verdict."""
