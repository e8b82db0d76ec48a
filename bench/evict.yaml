# The plan of the long generation in docs/long-context.md.
version: 1
keys: vq4
values: vq4
evict: {tokens: 2048}
