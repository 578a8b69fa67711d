/* A thread that hashes the files that samples hit and copies them into the store. */
#pragma once

#include "dso/store/store.h"
#include "recorder/core/objects.h"

struct keeper;

/* With `copies` false it only hashes. NULL when out of memory. */
struct keeper *keeper_new(const struct store *store, bool copies, const struct listener *listener);
void keeper_free(struct keeper *keeper);

/* The object's file may be closed as soon as this returns. */
bool keeper_submit(struct keeper *keeper, struct object *object, struct error *err);
/* Restates the objects whose files are done; with `wait`, after all of them are. */
bool keeper_collect(struct keeper *keeper, struct objects *objects, bool wait, struct error *err);
