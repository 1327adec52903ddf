using System;
using System.Globalization;
using System.Linq;
using System.Reflection;
using System.Threading;
using UnityEngine;

/// <summary>Marks the static method that builds the scene which --scene names.</summary>
[AttributeUsage(AttributeTargets.Method)]
public class SceneAttribute : Attribute
{
    public readonly string Name;

    public SceneAttribute(string name)
    {
        Name = name;
    }
}

public static class Boot
{
    /// <summary>The entry point. Port.cs makes the engine's original game call it in Awake.</summary>
    public static void Run()
    {
        Thread.CurrentThread.CurrentCulture = CultureInfo.InvariantCulture;
        new GameObject("GameLoop").AddComponent<GameLoop>();
        RemoveOriginalColliders();
        Ledger.Open();
        if (Flags.Has("--throw-at-start"))
        {
            throw new NullReferenceException("the game's own bug");
        }
        BuildScene(Flags.Text("--scene", "ball").ToLowerInvariant());
    }

    static void RemoveOriginalColliders()
    {
        foreach (var collider in UnityEngine.Object.FindObjectsOfType<Collider>())
        {
            collider.gameObject.SetActive(false);
        }
    }

    static void BuildScene(string name)
    {
        var scenes = typeof(Boot).Assembly.GetExportedTypes()
            .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static))
            .Where(method => method.IsDefined(typeof(SceneAttribute)))
            .ToDictionary(method => method.GetCustomAttribute<SceneAttribute>().Name);
        if (!scenes.ContainsKey(name))
        {
            Debug.LogError($"There is no scene {name}. Choose from {string.Join(", ", scenes.Keys)}.");
            Application.Quit();
            return;
        }
        scenes[name].Invoke(null, null);
    }
}
