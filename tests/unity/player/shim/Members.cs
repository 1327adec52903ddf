using System;
using System.Runtime.InteropServices;
using Unity.Collections;
using Unity.Collections.LowLevel.Unsafe;
using UnityEngine;
using UnityEngine.Profiling;

/// <summary>
/// Members that later engines added to types which this one has. Port.cs turns a call of
/// Type.Member into a call of Shim.Type_Member, with any instance as the first argument.
/// </summary>
public static unsafe class Shim
{
    static Action quitting;
    static void* lastTextureData;

    /// <summary>ML-Agents has asked to quit. The engine still runs the rest of the frame's ticks.</summary>
    public static bool TrainerLeft { get; private set; }

    public static void RaiseQuitting() => quitting?.Invoke();

    public static void Application_add_quitting(Action handler) => quitting += handler;

    public static void Application_Quit(int exitCode) => Application_Quit();

    public static void Application_Quit()
    {
        TrainerLeft = true;
        Application.Quit();
    }

    public static CustomSampler CustomSampler_Create(string name, bool collectGpuData) =>
        CustomSampler.Create(name);

    public static bool String_Contains(string text, char letter) => text.IndexOf(letter) >= 0;

    public static bool SystemInfo_get_supportsAsyncGPUReadback() => false;

    public static void Assert_AreEqual(int expected, int actual) => Assert_AreEqual(expected, actual, "");

    public static void Assert_AreEqual(long expected, long actual) =>
        Assert_AreEqual((int)expected, (int)actual, "");

    public static void Assert_AreEqual(int expected, int actual, string message)
    {
        if (expected != actual)
        {
            throw new Exception($"Assertion failure. Values are not equal: {expected} != {actual} {message}");
        }
    }

    // Callers never dispose of this array, so each call frees the one before.
    public static NativeArray<T> Texture2D_GetRawTextureData<T>(Texture2D texture) where T : struct
    {
        var bytes = texture.GetRawTextureData();
        UnsafeUtility.Free(lastTextureData, Allocator.Persistent);
        lastTextureData = UnsafeUtility.Malloc(bytes.Length, 16, Allocator.Persistent);
        Marshal.Copy(bytes, 0, (IntPtr)lastTextureData, bytes.Length);
        return NativeArrayUnsafeUtility.ConvertExistingDataToNativeArray<T>(
            lastTextureData, bytes.Length / UnsafeUtility.SizeOf<T>(), Allocator.None);
    }
}
