# A startup probe or an exec readiness probe turns Knative's probe optimization off. Readyline still
# probes the HTTP gates fast, and waits for the kubelet only on the sidecar.
#
#   readyline plan -f slow-start.yaml --feature multi-container-probing=enabled
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: slow-start
spec:
  template:
    spec:
      containers:
        - name: app
          image: example.com/slow-start:1.0
          ports:
            - containerPort: 8080
          startupProbe:
            httpGet:
              path: /started
              port: 8080
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet:
              path: /ready
        - name: sidecar
          image: example.com/sidecar:1.0
          readinessProbe:
            exec:
              command: [test, -f, /tmp/synced]
            periodSeconds: 1
