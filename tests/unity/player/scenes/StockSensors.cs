using System.Collections.Generic;
using Unity.MLAgents.Sensors;
using UnityEngine;

/// <summary>Probes that carry the sensors which come with ML-Agents.</summary>
public static class StockSensors
{
    static int Stacks => Flags.Int("--stacks", 1);

    static SensorCompressionType Compression =>
        Flags.Has("--raw") ? SensorCompressionType.None : SensorCompressionType.PNG;

    [Scene("camera")]
    public static void BuildCamera()
    {
        Probe.Spawn(holder =>
        {
            var sensor = holder.AddComponent<CameraSensorComponent>();
            sensor.Camera = holder.AddComponent<Camera>();
            sensor.Width = 64;
            sensor.Height = 48;
            sensor.Grayscale = Flags.Has("--gray");
            sensor.ObservationStacks = Stacks;
            sensor.CompressionType = Compression;
        });
    }

    [Scene("rays")]
    public static void BuildRays()
    {
        Probe.Spawn(holder =>
        {
            var wall = new GameObject("Wall") { tag = "Finish" };
            wall.AddComponent<BoxCollider>().size = new Vector3(2, 2, 1);
            wall.transform.position = holder.transform.position + new Vector3(0, 0, 4);

            var rays = holder.AddComponent<RayPerceptionSensorComponent3D>();
            rays.DetectableTags = new List<string> { "Finish", "Player" };
            rays.ObservationStacks = Stacks;

            var grid = holder.AddComponent<GridSensorComponent>();
            grid.DetectableTags = Flags.List("--tags", "Finish,Player");
            grid.GridSize = new Vector3Int(20, 1, Flags.Int("--depth", 20));
            grid.ColliderMask = ~0;
            grid.CellScale = Vector3.one;
            grid.ObservationStacks = Stacks;
            grid.CompressionType = Compression;
        });
    }
}
