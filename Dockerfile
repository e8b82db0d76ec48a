FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/kerf ./cmd/kerf

# Kerf needs no CUDA toolkit. It opens the driver, which the NVIDIA container runtime mounts, through glibc's loader;
# so the base cannot be scratch or Alpine.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/kerf /usr/local/bin/kerf
RUN install -d -o 65532 -g 65532 /cache
ENV HF_HOME=/cache/huggingface CUDA_CACHE_PATH=/cache/cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["kerf", "serve", "--host=0.0.0.0"]
