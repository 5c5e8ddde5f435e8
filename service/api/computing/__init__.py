"""Requests that compute are answered in processes of their own, whose memory is watched."""
