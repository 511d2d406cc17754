"""One adapter per toolchain. The host reads their FACTS as text, and never imports them."""
