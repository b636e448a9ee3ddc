# All three probes. The startup probe stops once it has passed or failed, and the liveness probe
# once it has failed, until there is a new instance.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: probe-lifetimes
spec:
  selector:
    matchLabels:
      app: probe-lifetimes
  template:
    metadata:
      labels:
        app: probe-lifetimes
        readyline.dev/workload: probe-lifetimes
    spec:
      containers:
        - name: app
          image: example.com/probe-lifetimes:1.0
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet:
              path: /started
              port: http
            periodSeconds: 1
            failureThreshold: 3
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 1
          livenessProbe:
            httpGet:
              path: /alive
              port: http
            periodSeconds: 1
            failureThreshold: 2
