# Any image with Go and a shell will do as the builder.
ARG BUILDER=golang:1.26

FROM --platform=$BUILDPLATFORM $BUILDER AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -tags grpcnotrace -trimpath \
    -ldflags "-s -w -X main.version=$VERSION" -o /keymount-driver ./cmd/keymount-driver

FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.title=keymount \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /keymount-driver /keymount-driver
ENTRYPOINT ["/keymount-driver"]
