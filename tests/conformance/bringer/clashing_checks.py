from xbackend_conformance.authoring import check

check("driver.user_event.completes", "The suite has this id already.", "Toys: 2")(lambda rig: None)
