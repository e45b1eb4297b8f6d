FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /src/target/release/berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["berth"]
