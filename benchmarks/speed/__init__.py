"""Every method, verb and interface, timed beside its limit or its fastest peer."""
