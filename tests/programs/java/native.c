/* Graph.jni_native, which computes for a while and calls Java back. */
#include <jni.h>

static __attribute__((noipa)) jint native_work(jint n)
{
	for (volatile int i = 0; i < 500; i++)
		n++;
	return n;
}

JNIEXPORT jint JNICALL Java_Graph_jni_1native(JNIEnv *env, jclass graph, jint n)
{
	jmethodID back = (*env)->GetStaticMethodID(env, graph, "jni_native_back", "(I)I");

	return (*env)->CallStaticIntMethod(env, graph, back, native_work(n)) ^ 1;
}
