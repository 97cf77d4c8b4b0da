apiVersion: v2
name: enginebuild
description: Turns a model into a validated TensorRT-LLM artifact on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
