apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: app
          image: registry.example/hello:1.0
          ports:
            - {name: web, containerPort: PORT}
          readinessProbe:
            httpGet: {path: /ready, port: web}
