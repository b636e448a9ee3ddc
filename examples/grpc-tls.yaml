# A gRPC health check of one named service, over TLS. The certificate is not verified.
#
#   readyline plan -f grpc-tls.yaml --kubernetes-version 1.37 --feature GRPCContainerProbeTLS=enabled
apiVersion: apps/v1
kind: Deployment
metadata:
  name: grpc-tls
spec:
  selector:
    matchLabels:
      app: grpc-tls
  template:
    metadata:
      labels:
        app: grpc-tls
        readyline.dev/workload: grpc-tls
    spec:
      containers:
        - name: app
          image: example.com/grpc-tls:1.0
          ports:
            - name: grpc-tls
              containerPort: 8443
          readinessProbe:
            grpc:
              port: 8443
              service: orders
              mode: TLS
