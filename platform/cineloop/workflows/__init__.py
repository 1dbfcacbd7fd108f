"""One function a command, joining the layers below."""
