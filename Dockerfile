# How to use it: deploy/README.md. integration/image.test.js carries out these steps.
FROM node:22-slim AS build
WORKDIR /source
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && chmod +x dist/cli/main.js
# `--omit=dev` would also remove stripe, which is a peer and a development dependency.
RUN npm pkg delete devDependencies scripts && npm prune --ignore-scripts

FROM node:22-slim
WORKDIR /usr/local/lib/node_modules/stripe-inbox
COPY --from=build /source/package.json /source/LICENSE ./
COPY --from=build /source/node_modules node_modules
COPY --from=build /source/dist dist
WORKDIR /usr/local/bin
RUN ln -s ../lib/node_modules/stripe-inbox/dist/cli/main.js stripe-inbox

# A config file can be mounted here. The folder belongs to root, so the embedded database cannot start in it:
# its events would vanish with the container.
WORKDIR /app
# The user "node". Kubernetes needs the number to see that it is not root.
USER 1000:1000
EXPOSE 4242
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:4242/healthz').then(({ ok }) => process.exit(ok ? 0 : 1))"]
ENTRYPOINT ["stripe-inbox"]
CMD ["serve", "--host", "0.0.0.0", "--port", "4242"]
