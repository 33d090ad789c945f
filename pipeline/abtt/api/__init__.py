"""What `import abtt` offers: its functions, `Embeddings` and `Transform`."""
