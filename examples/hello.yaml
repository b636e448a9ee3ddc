# A Deployment with one HTTP readiness probe. The label readyline.dev/workload opts its Pods in.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
        readyline.dev/workload: hello
    spec:
      containers:
        - name: app
          image: example.com/hello:1.0
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /ready
              port: http
