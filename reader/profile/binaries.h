/* Finds the files behind a profile's binaries, and gives each binary the name that reports use. */
#pragma once

#include "reader/profile/profile.h"

enum binary_scope {
	BINARIES_SAMPLED, /* except an interpreter whose frames will all be folded away */
	BINARIES_ALL,	  /* also those that were only mapped, though not their debug files */
};

/* May be called again when a live trace has grown. */
bool profile_resolve(struct profile *profile, enum binary_scope scope, struct error *err);
/* The same for one binary whose data is wanted, though it may be in no stack. */
bool profile_resolve_data(struct profile *profile, struct binary *binary, struct error *err);
/* Warns of each sampled binary that was not found, or whose names are not sure. */
void profile_warn_of_binaries(const struct profile *profile);

/* Who chose the paths of its sources, as dso/store/provenance.h has it. */
uid_t dso_owner(const struct profile *profile, const struct dso *dso);

/* The last `count` parts of a path, or all of it. A script is known by such a tail. */
const char *path_tail(const char *path, size_t count);

/* Whether it stands for a dso that views show. */
bool binary_is_shown(const struct binary *binary);
/* Whether it is, or once was, a file. */
bool binary_is_file(const struct binary *binary);
/* Whether it is a script of the standard library or of an installed package, by its path. */
bool binary_is_python_library(const struct binary *binary);
bool binary_is_missing(const struct binary *binary);
/* Whether a live trace may yet bring what is needed to name it. */
bool binary_awaits_names(const struct binary *binary);
/* Whether its names may be those of another build with the same code and build-id. */
bool binary_has_unproven_names(const struct binary *binary);
