#include "reader/profile/causes.h"

bool causes_name(struct profile *profile, struct error *err)
{
	(void)err;
	vec_each (waker, &profile->wakers)
		waker->name = waker->thread.comm;
	vec_each (lock, &profile->locks)
		lock->name = lock->recorded_name;
	return true;
}
