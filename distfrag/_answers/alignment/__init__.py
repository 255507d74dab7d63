"""Laying one grey picture on another, and measuring how well their detail agrees."""
