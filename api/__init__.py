"""HTTP and the command line: bytes in, arrays to the service, bytes out."""
