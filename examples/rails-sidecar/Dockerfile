# Build from the repository's root: docker build -f examples/rails-sidecar/Dockerfile -t stripe-inbox .
FROM node:22-slim AS build
WORKDIR /source
COPY package.json package-lock.json tsconfig.json tsconfig.build.json ./
COPY src src
RUN npm ci && npm pack

FROM node:22-slim
WORKDIR /app
COPY --from=build /source/stripe-inbox-*.tgz .
RUN npm install ./stripe-inbox-*.tgz && rm stripe-inbox-*.tgz && chown node .
USER node
EXPOSE 4242
ENTRYPOINT ["node_modules/.bin/stripe-inbox", "serve", "--host", "0.0.0.0"]
