using System;
using System.Collections;
using UnityEngine;

/// <summary>Runs a scene's rules, and stages the mishaps that flags ask for.</summary>
public class GameLoop : MonoBehaviour
{
    /// <summary>Raised once a physics tick, after the Academy has stepped.</summary>
    public static event Action AfterStep;

    readonly int quitAt = Flags.Int("--quit-at", -1);
    readonly int crashAt = Flags.Int("--crash-at", -1);
    readonly int pauseAt = Flags.Int("--pause-at", -1);
    int ticks, frames;

    // A coroutine, since Unity does not order the FixedUpdate calls of different scripts.
    IEnumerator Start()
    {
        var endOfTick = new WaitForFixedUpdate();
        while (true)
        {
            yield return endOfTick;
            if (!Shim.TrainerLeft)
            {
                AfterStep?.Invoke();
            }
        }
    }

    void Update()
    {
        frames++;
    }

    void FixedUpdate()
    {
        ticks++;
        if (ticks == quitAt) Application.Quit();
#pragma warning disable 618  // ForceCrash is marked obsolete, but nothing else crashes natively.
        if (ticks == crashAt) Application.ForceCrash(0);
#pragma warning restore 618
        if (ticks == pauseAt) Time.timeScale = 0;
    }

    void OnApplicationQuit()
    {
        Debug.Log(
            $"OnApplicationQuit: ticks {ticks} frames {frames} timeScale {Time.timeScale} " +
            $"capture {Time.captureFramerate} target {Application.targetFrameRate} " +
            $"quality {QualitySettings.GetQualityLevel()} screen {Screen.width}x{Screen.height}");
        Shim.RaiseQuitting();
    }
}
