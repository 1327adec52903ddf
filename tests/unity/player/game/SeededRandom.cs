using System;
using System.Reflection;
using Unity.MLAgents;

/// <summary>
/// System.Random on the trainer's seed. Unlike the engine's generator its algorithm is public, so
/// the mock's copies of these scenes can draw the same numbers.
/// </summary>
public static class SeededRandom
{
    static Random generator;

    public static float Range(float low, float high)
    {
        generator = generator ?? new Random(TrainerSeed());
        return low + (high - low) * (float)generator.NextDouble();
    }

    // The Academy has no getter for it.
    static int TrainerSeed()
    {
        var hidden = BindingFlags.NonPublic | BindingFlags.Instance;
        return (int)typeof(Academy).GetField("m_InferenceSeed", hidden).GetValue(Academy.Instance);
    }
}
