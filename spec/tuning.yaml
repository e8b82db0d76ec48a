# Choices of `kerfc tune`. Give this file to `kerfc build --tuning`.
version: 1
