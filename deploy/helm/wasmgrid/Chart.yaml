apiVersion: v2
name: wasmgrid
description: A wasmgrid coordinator and its workers
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.23.0-0"
