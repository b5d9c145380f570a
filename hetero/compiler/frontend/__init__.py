"""Python source to typed IR. Every type and cast is fixed here, once."""
