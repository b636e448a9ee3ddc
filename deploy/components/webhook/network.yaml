apiVersion: v1
kind: Service
metadata:
  name: readyline-webhook
  namespace: readyline
spec:
  selector:
    app.kubernetes.io/name: probe-planner
  ports:
    - name: https
      port: 443
      targetPort: webhook
---
# No selector can name the API server. The port answers reviews, and holds no state.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: readyline-webhook
  namespace: readyline
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: probe-planner
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 7474
