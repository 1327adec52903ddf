// Native memory, which Barracuda keeps its tensors in.
using System;
using System.Runtime.InteropServices;
using Unity.Collections.LowLevel.Unsafe;

namespace Unity.Collections
{
    public enum Allocator { Invalid, None, Temp, TempJob, Persistent }

    public enum NativeArrayOptions { UninitializedMemory, ClearMemory }

    public class ReadOnlyAttribute : Attribute { }

    public unsafe struct NativeArray<T> : IDisposable where T : struct
    {
        internal void* data;
        internal int length;

        public NativeArray(int length, Allocator allocator, NativeArrayOptions options)
        {
            var bytes = (long)length * UnsafeUtility.SizeOf<T>();
            this.length = length;
            data = UnsafeUtility.Malloc(bytes, 16, allocator);
            UnsafeUtility.MemClear(data, bytes);
        }

        public NativeArray(T[] source, Allocator allocator)
            : this(source.Length, allocator, NativeArrayOptions.UninitializedMemory)
        {
            Copy(source, 0, this, 0, length);
        }

        public int Length => length;

        public T this[int index]
        {
            get { return UnsafeUtility.ReadArrayElement<T>(data, index); }
            set { UnsafeUtility.WriteArrayElement(data, index, value); }
        }

        public T[] ToArray()
        {
            var array = new T[length];
            for (var i = 0; i < length; i++)
            {
                array[i] = this[i];
            }
            return array;
        }

        public static void Copy(T[] source, int sourceStart, NativeArray<T> target, int targetStart, int count)
        {
            for (var i = 0; i < count; i++)
            {
                target[targetStart + i] = source[sourceStart + i];
            }
        }

        public void Dispose() => UnsafeUtility.Free(data, Allocator.Persistent);
    }
}

namespace Unity.Collections.LowLevel.Unsafe
{
    public class NativeDisableUnsafePtrRestrictionAttribute : Attribute { }

    public static unsafe class NativeArrayUnsafeUtility
    {
        public static void* GetUnsafePtr<T>(NativeArray<T> array) where T : struct => array.data;

        public static NativeArray<T> ConvertExistingDataToNativeArray<T>(
            void* data, int length, Allocator allocator) where T : struct =>
            new NativeArray<T> { data = data, length = length };
    }

    public static unsafe class UnsafeUtility
    {
        [DllImport("libc.so.6")] static extern void* memmove(void* target, void* source, long bytes);
        [DllImport("libc.so.6")] static extern void* memset(void* target, int value, long bytes);
        [DllImport("libc.so.6")] static extern void* memalign(long alignment, long bytes);
        [DllImport("libc.so.6")] static extern void free(void* memory);

        public static void* Malloc(long bytes, int alignment, Allocator allocator) => memalign(64, bytes + 64);

        public static void Free(void* memory, Allocator allocator) => free(memory);

        public static bool IsValidAllocator(Allocator allocator) => allocator > Allocator.None;

        public static int AlignOf<T>() where T : struct => 16;

        public static void MemCpy(void* target, void* source, long bytes) => memmove(target, source, bytes);

        public static void MemSet(void* target, byte value, long bytes) => memset(target, value, bytes);

        public static void MemClear(void* target, long bytes) => memset(target, 0, bytes);

        public static void MemCpyReplicate(void* target, void* source, int size, int count) =>
            MemCpyStride(target, size, source, 0, size, count);

        public static void MemCpyStride(
            void* target, int targetStride, void* source, int sourceStride, int size, int count)
        {
            for (long i = 0; i < count; i++)
            {
                memmove((byte*)target + i * targetStride, (byte*)source + i * sourceStride, size);
            }
        }

        public static T ReadArrayElement<T>(void* array, int index) where T : struct =>
            Load<T>((byte*)array + (long)index * SizeOf<T>());

        public static void WriteArrayElement<T>(void* array, int index, T value) where T : struct =>
            Store((byte*)array + (long)index * SizeOf<T>(), value);

        public static void CopyStructureToPtr<T>(ref T value, void* target) where T : struct =>
            Store(target, value);

        // C# 7 cannot express these three, so Port.cs writes their bodies.
        public static int SizeOf<T>() where T : struct => 0;

        static T Load<T>(void* source) => default(T);

        static void Store<T>(void* target, T value) { }
    }
}
