# Included by the top-level Makefile, which defines PY and the venv target.

KUBE_TOOLS := .tools/kube
# Debian's Prometheus is built without Kubernetes discovery, so one that has it comes along.
KUBE_PACKAGES := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm prometheus

.PHONY: kube-tools dashboards test-image

kube-tools: ## Install kube-apiserver, etcd, kubectl, helm and Prometheus into .tools/, for tests/deploy
	@if (cd $(KUBE_TOOLS)/bin && ls kube-apiserver etcd kubectl helm prometheus) >/dev/null 2>&1; then :; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/$(KUBE_TOOLS)" --override-channels -c conda-forge $(KUBE_PACKAGES); \
	else \
		echo "micromamba is not installed: the Kubernetes tests will skip unless kube-apiserver, etcd, kubectl and helm are on PATH"; \
	fi

dashboards: venv ## Regenerate the dashboards' JSON from grafana/
	$(PY) -m grafana.generate

test-image: venv ## Build the image with buildah and run it (needs root and debootstrap)
	$(PY) -m pytest -m slow tests/deploy/test_image.py
