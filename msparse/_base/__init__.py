"""The vocabulary that every layer shares. It knows no tensor and no kernel."""
