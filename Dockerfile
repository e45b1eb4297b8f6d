FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked
# The binary and the libraries that it loads. Not static, as musl's allocator is slow under threads.
RUN install -D target/release/berth /image/usr/local/bin/berth \
 && cp --parents --dereference $(ldd target/release/berth | grep -o '/[^ ]*') /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/berth"]
