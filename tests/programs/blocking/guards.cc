// Two mutexes on the heap, behind wrappers. Their holders are called through a pointer.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

struct Mutex {
	void Lock()
	{
		pthread_mutex_lock(&mutex);
	}
	void Unlock()
	{
		pthread_mutex_unlock(&mutex);
	}

      private:
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
};

struct MutexLock {
	explicit MutexLock(Mutex *taken) : mutex(taken)
	{
		mutex->Lock();
	}
	~MutexLock()
	{
		mutex->Unlock();
	}

      private:
	Mutex *mutex;
};

static Mutex *table, *journal;
static std::atomic<int> readers{ 2 };

static void compact()
{
	MutexLock guard(table);
	usleep(20000);
}

static void flush()
{
	MutexLock guard(journal);
	usleep(10000);
}

static void lookup()
{
	MutexLock guard(table);
}

static void append()
{
	MutexLock guard(journal);
}

static void write_on(void (*volatile step)())
{
	while (readers) {
		step();
		usleep(2000);
	}
}

static void read_on(void (*volatile step)())
{
	for (int i = 0; i < 30; i++) {
		usleep(5000);
		step();
	}
	readers--;
}

int main()
{
	Mutex *both = new Mutex[2];

	table = both;
	journal = both + 1;
	std::thread threads[] = { std::thread(write_on, compact), std::thread(write_on, flush),
				  std::thread(read_on, lookup), std::thread(read_on, append) };
	for (auto &thread : threads)
		thread.join();
	delete[] both;
}
