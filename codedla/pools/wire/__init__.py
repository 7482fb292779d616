"""What travels between ranks, whatever carries it: messages, payloads and the link."""
