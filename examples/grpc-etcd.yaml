# etcd answers the standard gRPC health check on its client port.
apiVersion: v1
kind: Pod
metadata:
  name: etcd
  labels:
    readyline.dev/workload: etcd
spec:
  containers:
    - name: etcd
      image: registry.k8s.io/etcd:3.6.4-0
      command:
        - etcd
        - --listen-client-urls=http://0.0.0.0:2379
        - --advertise-client-urls=http://127.0.0.1:2379
      ports:
        - name: client
          containerPort: 2379
      readinessProbe:
        grpc:
          port: 2379
