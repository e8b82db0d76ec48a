export CGO_ENABLED := 0

LLVM := llvm-tools=22.1.2
PINNED_LLC := .tools/llvm/bin/llc

.PHONY: build test generate lint release

build:
	go build -o bin/ ./cmd/...

test:
	go test ./...

# An llc named by KERF_LLC is used as it is; only the pinned one reproduces the committed PTX.
generate: $(if $(KERF_LLC),,$(PINNED_LLC))
	KERF_LLC="$${KERF_LLC:-$$PWD/$(PINNED_LLC)}" go generate ./...

# These come from make's command line alone, and reach the tool as variables, so they may hold spaces.
export VERSION :=
export SPEC :=
export TUNING :=
export TARGETS := linux/amd64 linux/arm64 darwin/arm64
export DIST := dist

release:
	go run -trimpath ./internal/release --version="$$VERSION" --spec="$$SPEC" --tuning="$$TUNING" --targets="$$TARGETS" --output="$$DIST"

lint:
	golangci-lint run ./...
	ruff check .
	ruff format --check .
	mypy

$(PINNED_LLC):
	@command -v micromamba >/dev/null || { \
		echo "Installing llc needs micromamba, which is not on the PATH." >&2; \
		echo "Install micromamba, or set KERF_LLC to an llc from LLVM 19 or later." >&2; \
		exit 1; }
	micromamba create --yes --quiet --prefix "$$PWD/.tools/llvm" --override-channels --channel conda-forge $(LLVM)
