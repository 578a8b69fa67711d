/* Encodes marks that have been decoded again, so that they can have other ids and times. */
#pragma once

#include "format/marks.h"

/* A zeroed one has no batch open. */
struct mark_copier {
	struct mark_encoder *encoder;
	struct thread_record thread; /* of the open batch */
	size_t room;
};

/* The name of the mark's thread must last until the batch is closed. False when out of memory. */
bool mark_copier_put(struct mark_copier *copier, struct mark_encoder *encoder,
		     const struct mark *mark);
void mark_copier_close(struct mark_copier *copier);
