FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 weirmq && install -d -m 700 -o weirmq /var/lib/weirmq
COPY --from=build /source/target/release/weirmq /usr/local/bin/
COPY packaging/docker/healthcheck /usr/local/bin/weirmq-healthcheck
USER 10001
ENV WEIRMQ_DATA_DIR=/var/lib/weirmq WEIRMQ_DEFAULT_LISTENERS=all_interfaces
VOLUME /var/lib/weirmq
EXPOSE 5672 15672 25672
HEALTHCHECK --interval=10s --start-period=10s CMD ["weirmq-healthcheck"]
ENTRYPOINT ["weirmq"]
CMD ["serve"]
