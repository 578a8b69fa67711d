/* Open files that are looked up as the store's are: what a bundle brought with it. */
#pragma once

#include "base/identity.h"
#include "base/vec.h"

struct shelved {
	int fd;		   /* a ticket of base/parking.h */
	const char *label; /* for people to read; never opened */
	struct cookie content;
	struct strings keys;
};

struct shelf {
	struct shelved *at;
	size_t len, cap;
};
