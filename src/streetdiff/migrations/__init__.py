"""All that is known of the folders that earlier releases wrote."""
