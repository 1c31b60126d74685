FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 weirmq && install -d -m 700 -o weirmq /var/lib/weirmq
COPY --from=build /source/target/release/weirmq /usr/local/bin/
USER 10001
ENV WEIRMQ_DATA_DIR=/var/lib/weirmq WEIRMQ_AMQP_LISTEN=0.0.0.0:5672 WEIRMQ_HTTP_LISTEN=0.0.0.0:15672
VOLUME /var/lib/weirmq
EXPOSE 5672 15672
# The image has no curl, and bash can ask by itself.
HEALTHCHECK --interval=10s --start-period=10s CMD ["bash", "-c", \
  "exec 3<>/dev/tcp/127.0.0.1/15672 && printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3 && head -1 <&3 | grep -q ' 200 '"]
ENTRYPOINT ["weirmq"]
CMD ["serve"]
