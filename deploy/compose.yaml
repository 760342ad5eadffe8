# Put the settings in a file .env beside this one. See deploy/README.md.
name: stripe-inbox

services:
  inbox:
    build: ..
    init: true
    restart: unless-stopped
    # Handlers get 8 s to finish, and then the inbox saves what it knows.
    stop_grace_period: 30s
    env_file: .env
    environment:
      DATABASE_URL: postgres://inbox@postgres/inbox
      # Outside the URL, a password can have any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
      STRIPE_WEBHOOK_SECRET: ${STRIPE_WEBHOOK_SECRET:?Set it in .env}
    ports:
      # For your HTTPS proxy on this machine.
      - 127.0.0.1:4242:4242
    extra_hosts:
      - host.docker.internal:host-gateway
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: inbox
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that only sets up the database answers on the socket too.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, inbox]
      interval: 5s
      start_period: 60s

volumes:
  data:
