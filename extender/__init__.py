"""fastfit: a kube-scheduler extender for clusters that share GPUs."""
