"""Reports and expectations: their files, and how they are shown."""
