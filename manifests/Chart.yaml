apiVersion: v2
name: fastfit
description: A kube-scheduler extender for clusters that share GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
