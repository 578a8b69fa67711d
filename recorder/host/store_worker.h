/* A thread that hashes the files that samples hit and copies them into the store. */
#pragma once

#include "dso/store/store.h"
#include "recorder/core/objects.h"

struct store_worker;

/* With `copies` false it only hashes. NULL when out of memory. */
struct store_worker *store_worker_new(const struct store *store, bool copies,
				      const struct listener *listener);
void store_worker_free(struct store_worker *worker);

/* The object's file may be closed as soon as this returns. */
bool store_worker_submit(struct store_worker *worker, struct object *object, struct error *err);
/* Restates the objects whose files are done; with `wait`, after all of them are. */
bool store_worker_collect(struct store_worker *worker, struct objects *objects, bool wait,
			  struct error *err);
