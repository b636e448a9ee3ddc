# Readiness on a management port, as Spring Boot serves it. Knative allows one declared port, so 8081
# is probed by number. The serving port is still checked, and only it is published.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: management-port
spec:
  template:
    spec:
      containers:
        - name: app
          image: example.com/management-port:1.0
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet:
              path: /ready
              port: 8081
