# An exec readiness probe needs no port, even on a sidecar. The kubelet judges both probes, and the
# tracker checks that the serving port is open.
#
#   readyline plan -f exec-sidecar.yaml --feature multi-container-probing=enabled
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: exec-sidecar
spec:
  template:
    spec:
      containers:
        - name: app
          image: example.com/exec-sidecar:1.0
          ports:
            - containerPort: 8080
          readinessProbe:
            exec:
              command: [test, -f, /tmp/ready]
            periodSeconds: 1
        - name: sidecar
          image: example.com/sidecar:1.0
          readinessProbe:
            exec:
              command: [test, -f, /tmp/synced]
            periodSeconds: 1
